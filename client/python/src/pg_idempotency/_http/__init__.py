"""What the Django decorator and the ASGI middleware have in common."""
