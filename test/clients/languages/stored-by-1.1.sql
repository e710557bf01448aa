-- What the middlewares of 1.1 stored for the requests of across.pl.  Each key now starts with
-- "old-".  The times and tokens are left out, and so is the body, which was the same in all.
CREATE TEMPORARY TABLE stored (key text, operation text, fingerprint bytea, status integer, state text, result jsonb);
COPY stored FROM STDIN;
old-asgi-bytes	POST	\\xd183698a57eaa37dba48d2d1fbf2a4943e567c23061c9bf7ec12e54b58e4be4a	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-declined	POST	\\x9e72a4166cad34b0173aac68361f5a1e60ac0a42913db194a355d9fc9c67edc8	402	failed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-form	POST	\\xa60aa8375d7d8cdb1523089f07866ba4f2719300585a21d9ebd7911f4519f8fb	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-gzip	POST	\\xa421debb87d6f204edca98579daae96b3f7ec7bb9890dbbf0ab44605c488be80	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-json	POST	\\x12f58cab6aff13f0d15838f42338f7a396891c4c2e008a9599fc4532cdbcea90	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-named	pay	\\x06ec9016d3bf855f70f20d9330502b9fe10fcd59b846f733a3e43e684f6c1c22	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-parsed-form	POST	\\x4f8dd14ea145ca4f6c8440b935f676708d1ec84230ae799bc9a84ec1f29ac0e9	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-parsed-json	POST	\\xc2069ee6a8a0ecd1b1808652da4ff6df5702aa753a5cb1c86642090d592a9467	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-parsed-upload	POST	\\xbc2fc7b6d6bd4824de364746c8b595f17e5dbc0187923138c4c5bdf11ea08525	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-asgi-upload	POST	\\xc756354b7d5550ba9596fa2b91c88421e7110a2fc27116fca353e78ecabbee66	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-django-bytes	POST	\\xd183698a57eaa37dba48d2d1fbf2a4943e567c23061c9bf7ec12e54b58e4be4a	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-declined	POST	\\x9e72a4166cad34b0173aac68361f5a1e60ac0a42913db194a355d9fc9c67edc8	402	failed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-form	POST	\\xa60aa8375d7d8cdb1523089f07866ba4f2719300585a21d9ebd7911f4519f8fb	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-gzip	POST	\\xa421debb87d6f204edca98579daae96b3f7ec7bb9890dbbf0ab44605c488be80	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-json	POST	\\x12f58cab6aff13f0d15838f42338f7a396891c4c2e008a9599fc4532cdbcea90	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-named	pay	\\x06ec9016d3bf855f70f20d9330502b9fe10fcd59b846f733a3e43e684f6c1c22	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-django-parsed-form	POST	\\x4f8dd14ea145ca4f6c8440b935f676708d1ec84230ae799bc9a84ec1f29ac0e9	201	completed	{"headers": {"link": "</a>, </b>", "vary": "Accept", "allow": "GET, PATCH, PUT, POST, OPTIONS", "location": "/payments/1", "content-type": "application/json"}}
old-django-parsed-json	POST	\\xc2069ee6a8a0ecd1b1808652da4ff6df5702aa753a5cb1c86642090d592a9467	201	completed	{"headers": {"link": "</a>, </b>", "vary": "Accept", "allow": "GET, PATCH, PUT, POST, OPTIONS", "location": "/payments/1", "content-type": "application/json"}}
old-django-parsed-upload	POST	\\xbb954be53d0d6e4e520b9af838a7135611af1f2951f789c3258551d60b54d429	201	completed	{"headers": {"link": "</a>, </b>", "vary": "Accept", "allow": "GET, PATCH, PUT, POST, OPTIONS", "location": "/payments/1", "content-type": "application/json"}}
old-django-upload	POST	\\xc756354b7d5550ba9596fa2b91c88421e7110a2fc27116fca353e78ecabbee66	201	completed	{"headers": {"link": "</a>, </b>", "location": "/payments/1", "content-type": "application/json"}}
old-express-bytes	POST	\\xd183698a57eaa37dba48d2d1fbf2a4943e567c23061c9bf7ec12e54b58e4be4a	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-declined	POST	\\x9e72a4166cad34b0173aac68361f5a1e60ac0a42913db194a355d9fc9c67edc8	402	failed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-form	POST	\\xa60aa8375d7d8cdb1523089f07866ba4f2719300585a21d9ebd7911f4519f8fb	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-gzip	POST	\\xa421debb87d6f204edca98579daae96b3f7ec7bb9890dbbf0ab44605c488be80	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-json	POST	\\x12f58cab6aff13f0d15838f42338f7a396891c4c2e008a9599fc4532cdbcea90	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-named	pay	\\x06ec9016d3bf855f70f20d9330502b9fe10fcd59b846f733a3e43e684f6c1c22	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-parsed-form	POST	\\x4f8dd14ea145ca4f6c8440b935f676708d1ec84230ae799bc9a84ec1f29ac0e9	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-parsed-json	POST	\\xc2069ee6a8a0ecd1b1808652da4ff6df5702aa753a5cb1c86642090d592a9467	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-parsed-upload	POST	\\xbb954be53d0d6e4e520b9af838a7135611af1f2951f789c3258551d60b54d429	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-express-upload	POST	\\xc756354b7d5550ba9596fa2b91c88421e7110a2fc27116fca353e78ecabbee66	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-bytes	POST	\\xd183698a57eaa37dba48d2d1fbf2a4943e567c23061c9bf7ec12e54b58e4be4a	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-declined	POST	\\x9e72a4166cad34b0173aac68361f5a1e60ac0a42913db194a355d9fc9c67edc8	402	failed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-form	POST	\\xa60aa8375d7d8cdb1523089f07866ba4f2719300585a21d9ebd7911f4519f8fb	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-gzip	POST	\\xa421debb87d6f204edca98579daae96b3f7ec7bb9890dbbf0ab44605c488be80	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-json	POST	\\x12f58cab6aff13f0d15838f42338f7a396891c4c2e008a9599fc4532cdbcea90	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-named	pay	\\x06ec9016d3bf855f70f20d9330502b9fe10fcd59b846f733a3e43e684f6c1c22	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-parsed-form	POST	\\x4f8dd14ea145ca4f6c8440b935f676708d1ec84230ae799bc9a84ec1f29ac0e9	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-parsed-json	POST	\\xc2069ee6a8a0ecd1b1808652da4ff6df5702aa753a5cb1c86642090d592a9467	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-parsed-upload	POST	\\xbb954be53d0d6e4e520b9af838a7135611af1f2951f789c3258551d60b54d429	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
old-fastify-upload	POST	\\xc756354b7d5550ba9596fa2b91c88421e7110a2fc27116fca353e78ecabbee66	201	completed	{"headers": {"link": ["</a>", "</b>"], "location": "/payments/1", "content-type": "application/json"}}
\.

INSERT INTO idempotency.idempotency_keys (scope, key, operation, fingerprint, status, state, result, body,
                                          token, attempt, takeover, erased, created_at, lease_until, expires_at, purge_after)
SELECT 'shop', stored.*, :'body', gen_random_uuid(), 1, false, false, now(), now(), now() + '1 day', now() + '1 day'
  FROM stored;
