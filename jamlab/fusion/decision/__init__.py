"""From fitted curves to what a test engineer decides: answers, the verdict, and the next trials."""
