"""`chrf review` and `chrf audit`, and the page that both write. Start reading at review.py."""
