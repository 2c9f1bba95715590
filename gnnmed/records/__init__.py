"""From a cohort's tables and paths to its records."""
