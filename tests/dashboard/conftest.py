import pytest
import streamlit as st


@pytest.fixture(autouse=True)
def fresh(storage, own_cache, monkeypatch):
    monkeypatch.setenv("SKETCHRAY_CACHE", own_cache())
    st.cache_resource.clear()
    st.cache_data.clear()
