"""The network, its training data, its export and the export's clients."""
