"""What people read: tables, figures and W&B."""
