"""What several kinds of model share. A kind composes these parts, and inherits none of them."""
