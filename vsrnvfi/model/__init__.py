"""The networks, and the weights file. Everything that decides a pixel's value is here."""
