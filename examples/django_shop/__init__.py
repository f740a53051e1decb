"""A Django view that answers a customer's message. From the `examples` folder:

export DJANGO_SETTINGS_MODULE=django_shop.settings
python -m django migrate --run-syncdb
python -m django runserver
curl localhost:8000/tickets/42 -d "message=Where is order 1009?"
"""
