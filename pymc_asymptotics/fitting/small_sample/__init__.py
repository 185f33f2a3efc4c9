"""What a fit needs beyond first-order theory when the sample is small."""
