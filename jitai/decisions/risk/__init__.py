"""The risk models of a stored study: participant state, labels and training."""
