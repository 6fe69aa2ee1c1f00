"""What a dataset's graphs hold: their axes and fields, found from a survey of them."""
