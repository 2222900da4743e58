"""What any program needs: argument checks, messages, files, the machine, arrays."""
