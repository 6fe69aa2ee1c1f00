"""From a model to its static one: finding what to convert, and putting the conversions in place."""
