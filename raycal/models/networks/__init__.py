"""Small networks: trained side by side in torch, and stepped in compiled code."""
