"""One module for each SDK. It is imported only in that SDK's environment.

Each has `session(job, tool, **options)`, an async context manager that gives `ask(name, text)`: start the
conversation with this name, prompt it once, and return the answer.
"""
