"""Reads tables with a problem in each row: as text, as the sheets of a workbook, or as JSON."""
