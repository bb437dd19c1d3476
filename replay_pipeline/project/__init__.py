"""The project file and the calendar that it defines."""
