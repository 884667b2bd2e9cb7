"""Running notebooks with papermill, and exporting them as one HTML file."""
