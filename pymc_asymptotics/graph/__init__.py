"""PyTensor graphs evaluated, differentiated and analysed without a compiler."""
