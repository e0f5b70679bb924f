"""Plotly figures as plain data. Colours are the style sheet's variables, which the page fills in for its theme."""
