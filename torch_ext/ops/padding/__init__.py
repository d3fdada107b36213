"""`stack_padded`, and the conversions between padded and packed rows."""
