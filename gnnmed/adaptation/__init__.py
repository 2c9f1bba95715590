"""Sites differ. What measures the differences, and what makes up for them."""
