"""Files and folders that are private, versioned, and whole or absent."""
