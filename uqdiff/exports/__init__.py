"""Write a run's maps for medical image viewers."""
