apiVersion: v1
kind: Secret
metadata: {name: db, namespace: shop}
type: servicebinding.io/postgresql
stringData:
  type: postgresql
  host: db.shop.example
  port: "5432"
  username: shop
  password: only-an-example
