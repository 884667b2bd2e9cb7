CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, country TEXT, plan TEXT);
CREATE TABLE invoices (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers, month TEXT, amount REAL);
INSERT INTO customers VALUES
    (1, 'Alder Works', 'DE', 'Team'),
    (2, 'Birch Labs', 'FR', 'Enterprise'),
    (3, 'Cedar Films', 'DE', 'Team'),
    (4, 'Damson Press', 'JP', 'Free'),
    (5, 'Elm Studio', NULL, 'Team');
INSERT INTO invoices VALUES
    (1, 1, '2026-01', 120.1),
    (2, 1, '2026-02', 120.2),
    (3, 2, '2026-01', 900.0),
    (4, 2, '2026-02', 950.5),
    (5, 3, '2026-02', 48.3),
    (6, 5, '2026-01', 24.0);
