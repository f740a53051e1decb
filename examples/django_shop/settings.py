"""The least that Django needs on your own machine. There is no login, so it serves anyone who reaches it."""

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}
DEBUG = True  # Without it, the console does not say why a request failed.
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django_shop"]
ROOT_URLCONF = "django_shop.views"
SECRET_KEY = "only-for-this-example"
