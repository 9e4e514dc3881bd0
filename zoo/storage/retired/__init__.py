"""Networks that today's cannot express, kept only for the models and runs that have them."""
