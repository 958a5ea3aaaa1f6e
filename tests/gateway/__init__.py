"""The model gateway, end to end: official clients, a real server, and a scripted or a real provider."""
