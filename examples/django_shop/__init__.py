"""A Django view that answers a customer's message. From the `examples` folder:

pip install django
export DJANGO_SETTINGS_MODULE=django_shop.settings
python -m django migrate --run-syncdb
python -m django loaddata orders
python -m django runserver
curl localhost:8000/tickets/42 -d "message=Where is order 1009?"

`SUPPORT_MODEL` names the model, which by default is a local one.
"""
