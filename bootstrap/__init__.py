"""Installs programs into the checkout, without root. Uses only the standard library."""
