"""What runs inside the sandbox, where it is the package `guest`. It imports only the standard library and itself."""
