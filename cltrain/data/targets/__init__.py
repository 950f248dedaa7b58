"""From targets as files hold them to classes, labels or numbers."""
