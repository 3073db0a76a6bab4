"""The server's processes: one worker alone, or several behind a supervisor."""
