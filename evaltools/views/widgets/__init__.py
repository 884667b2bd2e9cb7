"""Widgets for a live notebook. Each also renders a static page, which an exported report displays."""
