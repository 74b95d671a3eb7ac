"""One env of any API: adapting, wrapping, describing and saving it."""
