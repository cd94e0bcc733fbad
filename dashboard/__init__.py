"""The Streamlit dashboard. It only shows things: `app` holds the logic."""
