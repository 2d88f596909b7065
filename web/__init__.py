"""The HTTP API and the console. Both call `Operations`, and decide nothing themselves."""
