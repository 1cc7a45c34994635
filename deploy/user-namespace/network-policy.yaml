# The chart's default `singleuser` policy, which itself covers only the Hub's namespace. Apply it
# in each user's namespace: without a policy, their pods can reach the whole cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: singleuser
spec:
  podSelector:
    matchLabels:
      component: singleuser-server
  policyTypes: [Ingress, Egress]
  ingress:
    # From the Hub and the proxy
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              hub.jupyter.org/network-access-singleuser: "true"
      ports:
        - port: notebook-port
  egress:
    # To the Hub
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              component: hub
      ports:
        - port: 8081
    # To the proxy, and to the pod that ends HTTPS in front of it
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              component: proxy
      ports:
        - port: 8000
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              component: autohttps
      ports:
        - port: 8080
        - port: 8443
    # To DNS, on the cloud's metadata server, in kube-system or at a private address
    - to:
        - ipBlock: { cidr: 169.254.169.254/32 }
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
        - ipBlock: { cidr: 10.0.0.0/8 }
        - ipBlock: { cidr: 172.16.0.0/12 }
        - ipBlock: { cidr: 192.168.0.0/16 }
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    # To the internet, less the private ranges and the metadata server
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 169.254.169.254/32]
