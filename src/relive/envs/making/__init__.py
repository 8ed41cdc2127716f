"""From a name or a factory to one env that follows the API."""
