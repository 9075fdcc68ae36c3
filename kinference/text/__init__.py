"""Text completion and translation on unmodified exports."""
