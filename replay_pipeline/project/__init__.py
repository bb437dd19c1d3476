"""The project file and the calendars that it defines."""
