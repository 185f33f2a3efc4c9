"""The sparsity of Jacobians and Hessians, read from the graph."""
