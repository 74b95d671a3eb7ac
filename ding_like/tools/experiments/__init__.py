"""Many runs at once: training them side by side, tuning, comparing and plotting."""
