"""A support backend for several tenants and their customers. From the `examples` folder:

pip install "../[service]"
uvicorn support.app:app

Then chat as a customer at http://localhost:8000/?user=ann, or use the routes:

curl localhost:8000/tickets/42/messages -H "Authorization: Bearer ann" --json '{"text": "Refund order 1009."}'
curl localhost:8000/tickets/42/runs/RUN_ID/events -H "Authorization: Bearer ann"
curl localhost:8000/approvals -H "Authorization: Bearer acme-staff"
curl localhost:8000/approvals/ID -H "Authorization: Bearer acme-staff" --json '{"allow": true}'

`SUPPORT_MODEL` names the model, and `SUPPORT_STORE` a folder or a PostgreSQL URL.
"""
