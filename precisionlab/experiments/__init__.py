"""What each panel computes: settings in, a frozen result out. Nothing here draws."""
