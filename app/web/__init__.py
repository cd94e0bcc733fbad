"""What the dashboard calls. The pages themselves are in `dashboard`."""
