"""The Flower side: the Strategy and its round loop."""
