"""Monte Carlo methods: importance sampling, sequential and Hamiltonian Monte Carlo."""
