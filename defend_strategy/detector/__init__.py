"""The stages of the default defence. docs/defences.md explains them."""
