"""What is kept between runs to save time. No torch."""
