"""Which regions and edges a prediction rests on, one method a file."""
