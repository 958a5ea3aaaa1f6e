"""Files: storing them, who reaches them, their removal, and their way to models and A2A agents."""
