"""The trainable components that risk models are composed of."""
